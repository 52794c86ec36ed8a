"""The contract that every backend meets."""


def test_a_catalogue_position_is_taken_once(backend):
    assert backend.append_catalogue(0, b"a")
    assert not backend.append_catalogue(0, b"b")
    assert backend.append_catalogue(1, b"c")
    assert list(backend.read_catalogue(0)) == [b"a", b"c"]
    assert list(backend.read_catalogue(2)) == []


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
    backend.drop_part(1)
    assert backend.list_parts() == [2]
    assert backend.get_blobs(1, [0, 2499]) == [None, None]
    assert backend.get_blobs(2, [0]) == [b"kept"]


def test_only_the_current_version_of_a_register_can_be_replaced(backend):
    assert (backend.read_register("a"), backend.register_version("a")) == ((0, b""), 0)
    assert not backend.swap_register("a", 1, b"early")
    assert backend.swap_register("a", 0, b"first")
    assert not backend.swap_register("a", 0, b"stale")
    assert backend.swap_register("a", 1, b"second")
    assert (backend.read_register("a"), backend.register_version("a")) == ((2, b"second"), 2)
    assert backend.register_version("b") == 0
