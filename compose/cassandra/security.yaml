# Logins and TLS; compose appends this to cassandra.yaml. The tests read each value as JSON.
authenticator: "PasswordAuthenticator"
authorizer: "CassandraAuthorizer"
client_encryption_options: {
    "enabled": true,
    "optional": false,
    "ssl_context_factory": {"class_name": "org.apache.cassandra.security.PEMBasedSslContextFactory"},
    "keystore": "/secrets/keystore.pem",
    "truststore": "/secrets/ca.pem"
  }
