#!lua flags=no-writes
-- Reads the daily totals.
-- Args: none, for {now, names, limits}: the <day>/<key> of each hash, and the rules of each limit. Or name and cursor,
--   for {cursor, rows}: a page of that hash, each row {group, attempts, turns, tokens, cost}.
local call = require("call")
local keys = require("keys")

return call.run(function(args)
  if not args.name then
    return {
      now = call.now, names = redis.call("ZRANGE", keys.usage_days, 0, -1), limits = redis.call("HVALS", keys.limits),
    }
  end
  local page, rows = redis.call("HSCAN", keys.usage .. args.name, args.cursor, "COUNT", 500), {}
  for i = 1, #page[2], 2 do
    rows[#rows + 1] = { page[2][i], unpack(cmsgpack.unpack(page[2][i + 1])) }
  end
  return { cursor = page[1], rows = rows }
end)
