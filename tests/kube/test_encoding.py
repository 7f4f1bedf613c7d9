import msgspec
import pytest

from berth.api.core.node import parse_node
from berth.kube.encoding import decode_shallow
from berth.kube.reflector import Page


def page_of(depth):
    nested = b"[" * depth + b"]" * depth
    item = b'{"metadata":{"managedFields":%s,"name":"a"}}' % nested
    return b'{"metadata":{"continue":"next"},"items":[%s]}' % item


def test_an_item_of_any_depth_can_be_parsed():
    for depth in *range(1, 2000, 7), 20_000:
        page = decode_shallow(page_of(depth), Page)
        assert page.metadata.next_page == "next"
        assert [parse_node(each).name for each in page.items] == ["a"]


@pytest.mark.parametrize("reply", [b"", b"<html>", page_of(1) + b"," + page_of(1), b"[]"])
def test_a_reply_that_is_not_one_page_is_an_error(reply):
    with pytest.raises(msgspec.DecodeError):
        decode_shallow(reply, Page)
