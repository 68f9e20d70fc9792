#!lua flags=no-writes
-- Args: run_id, ordinal. Returns the sequence of the only checkpoint that can be its newest observation.
local call = require("call")
local keys = require("keys")
local runs = require("runs")

return call.run(function(args)
  local run = runs.find(args.run_id)
  local function header(sequence)
    return cjson.decode(redis.call("LINDEX", keys.checkpoints .. run.run_id, sequence):match("^[^\n]*"))
  end
  if args.ordinal >= run.actions then
    return run.work  -- it was not committed, but a failed wave may have proposed it
  end
  local low, high = 0, run.head
  while low < high do
    local middle = math.floor((low + high) / 2)
    if header(middle).actions > args.ordinal then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end)
