#!lua flags=no-writes
-- A page of a log.
-- Args: log, start, stop (exclusive).
-- Returns {first, stop} for each entry or chunk, with its text attached; none at the end.
local call = require("call")
local keys = require("keys")
local logs = require("logs")

local PAGE_BYTES, ROW_BYTES = 512 * 1024, 1000

return call.run(function(args)
  local rows, bytes, archived, offset = {}, 0, logs.archived(args.log), args.start
  while offset < args.stop and bytes < PAGE_BYTES do
    local first = offset
    local text
    if offset < archived then
      local chunk = redis.call("ZRANGE", keys.chunks .. args.log, "(" .. offset, "+inf", "BYSCORE", "LIMIT", 0, 1,
        "WITHSCORES")
      local cut = chunk[1]:find(" ", 1, true)
      first, text, offset = tonumber(chunk[1]:sub(1, cut - 1)), chunk[1]:sub(cut + 1), tonumber(chunk[2])
    else
      text, offset = redis.call("LINDEX", logs.key(args.log), offset - archived), offset + 1
    end
    if not text then
      break
    end
    rows[#rows + 1], bytes = call.attach({ first = first, stop = offset }, text), bytes + #text + ROW_BYTES
  end
  return rows
end)
