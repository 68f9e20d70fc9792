#!lua flags=no-writes
-- A page of a run's checkpoints.
-- Args: run_id, first, last, from_base (begin at the whole state that `first` builds on).
-- Returns an empty table, with their lines attached.
local call = require("call")
local keys = require("keys")
local runs = require("runs")

local PAGE, PAGE_BYTES = 16, 512 * 1024

return call.run(function(args)
  local key, first = keys.checkpoints .. runs.find(args.run_id).run_id, args.first
  if args.from_base then
    first = cjson.decode(redis.call("LINDEX", key, first):match("^[^\n]*")).base
  end
  local lines, bytes = {}, 0
  for from = first, args.last, PAGE do
    for _, line in ipairs(redis.call("LRANGE", key, from, math.min(from + PAGE - 1, args.last))) do
      lines[#lines + 1], bytes = line, bytes + #line
    end
    if bytes > PAGE_BYTES then
      break
    end
  end
  return call.attach({}, table.concat(lines, "\n"))
end)
