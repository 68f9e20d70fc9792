#!lua flags=no-writes
-- How many attempts ended in each of the latest periods.
-- Args: step (a multiple of the tick), points. Returns {points}, oldest first, each {at, <event> = count}.
local call = require("call")
local keys = require("keys")
local tally = require("tally")

return call.run(function(args)
  local first, points = math.floor(call.now / args.step) - args.points + 1, {}
  for i = 1, args.points do
    points[i] = { at = (first + i - 1) * args.step }
  end
  for hour = tally.hour(first * args.step), tally.hour(call.now) do
    local rows = redis.call("HGETALL", keys.throughput .. hour)
    for i = 1, #rows, 2 do
      local tick, event = rows[i]:match("^(%d+)/(.*)$")
      local point = points[math.floor(tick * tally.TICK / args.step) - first + 1]
      if point then
        point[event] = (point[event] or 0) + rows[i + 1]
      end
    end
  end
  return { points = points }
end)
