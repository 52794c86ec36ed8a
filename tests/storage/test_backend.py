"""The contract that every backend meets."""


def test_a_catalogue_position_is_taken_once(backend):
    assert backend.append_catalogue(0, b"a")
    assert not backend.append_catalogue(0, b"b")
    assert backend.append_catalogue(1, b"c")
    assert list(backend.read_catalogue(0)) == [b"a", b"c"]
    assert list(backend.read_catalogue(2)) == []


def test_a_journal_is_read_up_to_its_first_gap(backend):
    backend.append_journal(1, 0, [b"a", b"b", b"lost"])
    backend.append_journal(1, 2, [b"c"])
    backend.append_journal(1, 4, [b"beyond"])
    backend.append_journal(2, 0, [b"other"])
    backend.trim_journal(1, 1)
    assert list(backend.read_journal(1, 1)) == [b"b", b"c"]
    assert list(backend.read_journal(2, 0)) == [b"other"]


def test_parts_are_dropped_whole(backend):
    backend.put_blobs(1, 0, [b"%d" % number for number in range(2500)])
    backend.put_blobs(2, 0, [b"kept"])
    assert backend.get_blobs(1, [2499, 2500, 0]) == [b"2499", None, b"0"]
    backend.drop_part(1)
    assert backend.list_parts() == [2]
    assert backend.get_blobs(1, [0, 2499]) == [None, None]
    assert backend.get_blobs(2, [0]) == [b"kept"]


def test_only_the_current_manifest_can_be_replaced(backend):
    assert backend.read_manifest() == (0, b"")
    assert backend.swap_manifest(0, b"first")
    assert not backend.swap_manifest(0, b"stale")
    assert backend.read_manifest() == (1, b"first")
