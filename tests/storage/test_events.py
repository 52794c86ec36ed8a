from rackloop.core.samples import Event
from rackloop.storage.events import Repeats


def test_texts_with_the_same_bytes_in_memory_are_changes_and_repeats_are_not():
    texts = ["", "\0", "\0\0", "ab", "\u6261", "a\0\1\0", "a\1", "\U00010061", ""]
    events = [Event(1, 2 * number, text) for number, text in enumerate(texts)]
    repeated = [event._replace(time_ns=event.time_ns + ns) for event in events for ns in (0, 1)]
    assert Repeats().changes(repeated) == events
