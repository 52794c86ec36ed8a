"""Topic filters and templates, and the table that configures them."""

import itertools

import pytest
from paho.mqtt.client import topic_matches_sub

from rackloop.collectors.wire.templates import Naming, Rule
from rackloop.collectors.wire.topic_filters import matches, without_overlap
from rackloop.core.config import Config
from rackloop.core.errors import BadInput
from rackloop.server.subscription_config import SubscriptionConfig


def paths(levels, most):
    counts = range(1, most + 1)
    return ["/".join(each) for n in counts for each in itertools.product(levels, repeat=n)]


TOPICS = [topic for topic in paths(["", "a", "b"], 4) if topic]
FILTERS = ["#", *filter(None, paths(["", "a", "+"], 3)), *(f"{f}/#" for f in paths("ab+", 2))]


def naming(*templates, **labels):
    return Naming([Rule.of("#", templates, labels)])


def test_filters_match_as_in_paho():
    for topic_filter, topic in itertools.product(FILTERS, TOPICS):
        assert matches(topic_filter, topic) == topic_matches_sub(topic_filter, topic)


def test_only_the_wildcards_of_a_filter_are_special():
    odd = ["a.b", "axb", "(a", "a\n", "a", "a\\", "[^/]*"]
    for level, topic in itertools.product(odd, paths(odd, 2)):
        for topic_filter in level, f"{level}/#", f"+/{level}", "+", "#":
            assert matches(topic_filter, topic) == topic_matches_sub(topic_filter, topic)


def test_each_wanted_topic_matches_exactly_one_of_the_filters_that_are_subscribed():
    for wanted in zip(FILTERS, FILTERS[7::3] * 4, FILTERS[::-5] * 6, strict=False):
        apart = without_overlap(wanted)
        for topic in TOPICS:
            if any(matches(each, topic) for each in wanted):
                assert sum(matches(each, topic) for each in apart) == 1, (wanted, topic)
    assert without_overlap(["/a/#", "/b/#", "/a/x/+"]) == ["/b/#", "/a/#"]


def test_templates_are_tried_in_order_and_a_topic_without_one_keeps_its_path():
    names = naming("/{cluster}/{host}/cpu{cpu}/{name...}", "/{cluster}/{host}/{name}", site="m")
    labels = {"cluster": "c", "host": "n1", "site": "m"}
    assert names.name("/c/n1/cpu07/l2/miss") == ("l2/miss", labels | {"cpu": "07"})
    assert names.name("/c/n1/power") == ("power", labels)
    assert names.name("/c/n1/gpu0/temp") == ("temp", {"site": "m", "topic": "/c/n1/gpu0/temp"})


def test_labels_can_be_made_of_placeholders_and_name_the_hosts_of_prefixes():
    names = naming("/deep/{module}/s{slot}/{name...}", "/pdu/{name}", host="dp-{module}{slot}")
    assert names.name("/deep/cn/s01/temp")[1] == {"module": "cn", "slot": "01", "host": "dp-cn01"}
    assert names.name("/pdu/amps") == ("amps", {})
    hosts = map(names.host_of, ["/deep/cn/s01", "/deep/cn/s02/", "/other/n7", "n8"])
    assert list(hosts) == ["dp-cn01", "dp-cn02", "n7", "n8"]


def test_no_two_topics_get_one_series():
    templates = ["a/{host}/{name}", "b/{host}/{name}", "{name}/{host}", "/{host}/{name...}"]
    names = naming(*templates, "{x}/{y}/{z}/{name}")
    series = {(name, *sorted(labels.items())) for name, labels in map(names.name, TOPICS)}
    assert len(series) == len(TOPICS)
    assert names.name("a/n1/x") == ("x", {"host": "n1"})
    assert names.name("b/n1/x") == ("x", {"host": "n1", "topic": "b/n1/x"})


def test_a_label_of_their_own_keeps_like_templates_apart_without_the_topic():
    rules = [Rule.of(f"{top}/#", [top + "/{host}/{name}"], {"cluster": top}) for top in "ab"]
    assert Naming(rules).name("b/n1/x") == ("x", {"host": "n1", "cluster": "b"})


def test_a_long_topic_is_not_matched_in_every_possible_way():
    names = naming("{a}-{b}-{c}-{d}-{e}/x/{name}")
    assert names.name("-" * 4000 + "/y/z")[0] == "z"
    assert names.name("1-2-3-4-5-6/x/z")[1] == {"a": "1", "b": "2", "c": "3", "d": "4", "e": "5-6"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"topic": "/a/#/b"}, "no topic filter"),
        ({"topic": "/a+"}, "no topic filter"),
        ({"topic": ""}, "no topic filter"),
        ({"topic": "$share/g/a"}, "not for subscriptions"),
        ({"topic": "rackloop/#"}, "not for subscriptions"),
        ({"topic": "é" * 32_768}, "longer than MQTT's 65,535 bytes"),
        ({"templates": ["x" * 65_536]}, "longer than MQTT's 65,535 bytes"),
        ({"format": "csv"}, "Invalid enum value 'csv'"),
        ({"template": "/{name}"}, "did you mean 'templates'"),
        ({"precision": "s"}, "only for"),
        ({"templates": ["/{host}"]}, "needs {name}"),
        ({"templates": ["/+/{name}"]}, "would merge topics"),
        ({"templates": ["/{a}/{a}/{name}"]}, "twice"),
        ({"templates": ["/{a}{b}/{name}"]}, "text between"),
        ({"templates": ["/{name...}/x"]}, "only at its end"),
        ({"templates": ["/{host/{name}"]}, "stray"),
        ({"templates": ["/{topic}/{name}"]}, "cannot set topic"),
        ({"templates": ["/{a}/{name}"], "labels": {"a": "1"}}, "and so does"),
        ({"labels": {"host": "{node}"}}, "no template has"),
        ({"labels": {"topic": "x"}}, "cannot set 'topic'"),
        ({"labels": {"a": "x\ny"}}, "cannot set 'a'"),
        ({"format": "line", "templates": ["{name}"]}, "lines name their series"),
    ],
)
def test_a_wrong_table_is_refused_with_the_reason(table, message):
    config = Config({"subscription": [{"topic": "/#", "format": "dcdb"} | table]})
    with pytest.raises(BadInput, match=r"\[\[subscription\]\] number 1") as caught:
        config.sections("subscription", SubscriptionConfig)
    assert message in str(caught.value)
