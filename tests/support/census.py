"""All that an app has in Redis, field by field, for tests that say that it does not grow."""

import json
from collections import Counter

import redis

from depute.tasks.core.unwrapping import unwrap

# Each value in a MessagePack document, however deep, as the name of its field, whether it is a number, and its size.
_FIELDS = """
local fields = {}
local function add(name, value)
  if type(value) ~= "table" then
    fields[#fields + 1] = { name, type(value) == "number", #cmsgpack.pack(value) }
    return
  end
  for inner, item in pairs(value) do
    add(name or inner, item)
  end
end
add(nil, cmsgpack.unpack(ARGV[1]))
return cjson.encode(fields)
"""


def _width(number):
    """The bytes that a whole number takes in a small hash or sorted set."""
    return next((size for size, bits in enumerate((7, 12, 15, 23, 31), 1) if number < 2**bits), 9)


class Census:
    """`memory` is `MEMORY USAGE` by the kind of key. The other counts are by that kind and a field's name."""

    def __init__(self, app, without=()):
        self.memory, self.values, self.text_bytes, self.number_bytes = Counter(), Counter(), Counter(), Counter()
        self.dead_entries = 0
        """Those that were trimmed from a stream, and may still lie in its first node."""
        with redis.from_url(unwrap(app).store.url) as self._client:
            for key in self._client.keys("*"):
                if (kind := key.decode().partition("}:")[2].partition(":")[0]) not in without:
                    self.memory[kind] += self._client.memory_usage(key, samples=0)
                    for name, is_number, size in self._fields(key):
                        self.values[kind, name] += 1
                        (self.number_bytes if is_number else self.text_bytes)[kind, name] += size

    def _fields(self, key):
        client = self._client
        match client.type(key):
            case b"string":
                return self._document(client.get(key))
            case b"stream":
                rows = client.xrange(key)
                self.dead_entries += client.xinfo_stream(key)["entries-added"] - len(rows)
                return [field for _, row in rows for packed in row.values() for field in self._document(packed)]
            case b"hash":
                fields = client.hgetall(key).items()
                values = [
                    ("value", True, _width(int(value))) if value.isdigit() else ("value", False, len(value))
                    for _, value in fields
                ]
                return [("name", False, len(name)) for name, _ in fields] + values
            case b"zset":
                rows = client.zrange(key, 0, -1, withscores=True)
                scores = [("score", True, _width(score)) for _, score in rows]
                return [("member", False, len(member)) for member, _ in rows] + scores
            case b"set":
                return [("member", False, len(member)) for member in client.smembers(key)]
            case b"list":
                return [("member", False, len(member)) for member in client.lrange(key, 0, -1)]
            case other:
                raise AssertionError(f"{key} is a {other}, which is not counted yet")

    def _document(self, packed):
        return json.loads(self._client.eval(_FIELDS, 0, packed))
