import math

from rackloop.core.exposition import exposition
from rackloop.core.series import series_key


def test_a_metrics_series_stay_together_and_labels_are_escaped():
    values = {
        series_key("up", {"job": 'a"b\\c'}): 1.0,
        series_key("up_total"): 0.25,
        series_key("up"): 2**64 - 1,
    }
    assert exposition(values) == 'up 18446744073709551615\nup{job="a\\"b\\\\c"} 1\nup_total 0.25\n'


def test_special_values_are_spelt_as_prometheus_reads_them():
    values = {b"a": math.nan, b"b": math.inf, b"c": -math.inf, b"d": 1e100}
    assert exposition(values) == "a NaN\nb +Inf\nc -Inf\nd 1e+100\n"
