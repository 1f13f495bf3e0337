"""A program that was written against a release keeps working."""

import interface


def test_nothing_recorded_has_changed_and_nothing_is_unrecorded():
    facts, recorded = interface.facts(), interface.recorded()
    assert not recorded - facts, "programs rely on these"
    assert not facts - recorded, "if these are meant to be public, run tests/python/interface.py"


def test_a_struct_that_can_grow_has_no_padding_at_its_end():
    """A new field there would leave the size as it was, and hold an older program's rubbish."""
    ffi = interface.parse_headers()
    ends = {
        struct.cname: ffi.sizeof(struct) - last.offset - ffi.sizeof(last.type)
        for struct in filter(interface.can_grow, interface.structs(ffi))
        for _, last in struct.fields[-1:]
    }
    assert "corf_options" in ends
    assert not {name: padding for name, padding in ends.items() if padding}
