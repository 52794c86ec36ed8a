# A Cassandra 5.0 node for rackloop. The integration tests and benchmarks start from this file.
cluster_name: rackloop
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
num_tokens: 16

listen_address: cassandra
rpc_address: cassandra
storage_port: 7000
native_transport_port: 9042
seed_provider: [{class_name: org.apache.cassandra.locator.SimpleSeedProvider, parameters: [{seeds: cassandra}]}]

data_file_directories: [/var/lib/cassandra/data]
commitlog_directory: /var/lib/cassandra/commitlog
hints_directory: /var/lib/cassandra/hints
saved_caches_directory: /var/lib/cassandra/saved_caches
cdc_raw_directory: /var/lib/cassandra/cdc_raw

# The default, periodic, acknowledges a write up to ten seconds before the disk has it.
commitlog_sync: batch
# The log otherwise grows to 8 GiB, most of it records that were trimmed long ago.
commitlog_total_space: 1024MiB
# Stop on a bad disk, so that the other replicas take over.
disk_failure_policy: stop
commit_failure_policy: stop
# Dropping a keyspace frees its disk.
auto_snapshot: false
