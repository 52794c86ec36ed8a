"""The contract that every backend meets."""

import random
from concurrent.futures import ThreadPoolExecutor


def test_a_catalogue_position_is_taken_once(backend):
    assert backend.append_catalogue(0, 0, b"a")
    assert not backend.append_catalogue(0, 0, b"b")
    assert backend.append_catalogue(0, 1, b"c")
    assert list(backend.read_catalogue(0, 0)) == [b"a", b"c"]
    assert list(backend.read_catalogue(0, 2)) == []
    assert backend.append_catalogue(1, 0, b"d")
    assert [list(backend.read_catalogue(log, 0)) for log in range(3)] == [[b"a", b"c"], [b"d"], []]


def test_a_journal_is_read_up_to_its_first_gap(backend):
    backend.append_journal(1, 0, [b"a", b"b"])
    for _ in range(2):
        backend.append_journal(1, 2, [b"c"])
    backend.append_journal(1, 4, [b"beyond"])
    backend.append_journal(2, 0, [b"other"])
    backend.trim_journal(1, 1)
    assert list(backend.read_journal(1, 1)) == [b"b", b"c"]
    assert list(backend.read_journal(2, 0)) == [b"other"]
    backend.drop_journal(1)
    assert (backend.list_journals(), list(backend.read_journal(1, 1))) == ([2], [])


def test_parts_are_dropped_whole(backend):
    backend.put_blobs(1, 0, [b"%d" % number for number in range(2500)])
    backend.put_blobs(2, 0, [b"kept"])
    assert backend.get_blobs(1, [2499, 2500, 0]) == [b"2499", None, b"0"]
    assert list(backend.stream_blobs([(2, 0), (3, 0), (1, 7)] * 20)) == [b"kept", None, b"7"] * 20
    backend.drop_part(1)
    assert backend.list_parts() == [2]
    assert backend.get_blobs(1, [0, 2499]) == [None, None]
    assert backend.get_blobs(2, [0]) == [b"kept"]


def test_blobs_of_many_parts_come_in_the_order_asked_for(backend):
    for part in range(1, 4):
        backend.put_blobs(part, 0, [b"%d %d" % (part, number) for number in range(1100)])
    chance = random.Random(1)
    alike = [(part, number) for part in range(1, 30) for number in (3, 600, 1099)]
    wanted = alike + [(chance.randrange(1, 5), chance.randrange(1200)) for _ in range(300)]
    expected = [b"%d %d" % key if key[0] < 4 and key[1] < 1100 else None for key in wanted]
    assert list(backend.stream_blobs(wanted)) == expected


def test_only_the_current_version_of_a_register_can_be_replaced(backend):
    assert (backend.read_register("a"), backend.register_version("a")) == ((0, b""), 0)
    assert not backend.swap_register("a", 1, b"early")
    assert backend.swap_register("a", 0, b"first")
    assert not backend.swap_register("a", 0, b"stale")
    assert backend.swap_register("a", 1, b"second")
    assert (backend.read_register("a"), backend.register_version("a")) == ((2, b"second"), 2)
    assert backend.register_version("b") == 0


def test_long_logs_are_read_from_any_place(backend):
    items = [b"%d" % number for number in range(150)]
    for number, item in enumerate(items[:70]):
        assert backend.append_catalogue(0, number, item)
    backend.append_journal(2**62, 0, items[:1])
    backend.append_journal(2**62, 1, items[1:])
    for start in (0, 31, 32, 33, 64, 70, 149, 150):
        assert list(backend.read_catalogue(0, start)) == items[start:70]
        backend.trim_journal(2**62, start)
        assert list(backend.read_journal(2**62, start)) == items[start:]
    backend.append_journal(2**62, 150, [b"after all was trimmed"])
    assert list(backend.read_journal(2**62, 150)) == [b"after all was trimmed"]
    assert backend.list_journals() == [2**62]


def test_the_largest_values_come_back(backend):
    noise = random.Random(0).randbytes(5_000_000)
    records = [noise[number : number + 2_800_000] for number in range(12)]
    blobs = [noise[number : number + 1_500_000] for number in range(24)]
    backend.append_journal(1, 0, records)
    backend.put_blobs(1, 0, blobs)
    assert backend.swap_register("a", 0, noise)
    assert backend.append_catalogue(0, 0, noise)
    assert list(backend.read_journal(1, 0)) == records
    assert backend.get_blobs(1, range(24)) == blobs
    assert (backend.read_register("a"), list(backend.read_catalogue(0, 0))) == ((1, noise), [noise])


def test_what_was_dropped_can_be_written_anew(backend):
    for content in (b"first", b"second"):
        backend.put_blobs(1, 0, [content])
        backend.append_journal(1, 0, [content])
        assert (backend.list_parts(), backend.get_blobs(1, [0, 0])) == ([1], [content] * 2)
        assert (backend.list_journals(), list(backend.read_journal(1, 0))) == ([1], [content])
        for _ in range(2):
            backend.drop_part(1)
            backend.drop_journal(1)
        assert backend.list_parts() == backend.list_journals() == []


def test_of_rivals_for_a_position_exactly_one_wins(backend):
    names = [b"a", b"b", b"c"]
    with ThreadPoolExecutor(len(names)) as pool:
        for number in range(5):
            swaps = [pool.submit(backend.swap_register, "r", number, name) for name in names]
            [winner] = [name for name, swap in zip(names, swaps, strict=True) if swap.result()]
            assert backend.read_register("r") == (number + 1, winner)
            appends = [pool.submit(backend.append_catalogue, 0, number, name) for name in names]
            [winner] = [name for name, each in zip(names, appends, strict=True) if each.result()]
            assert list(backend.read_catalogue(0, number)) == [winner]
