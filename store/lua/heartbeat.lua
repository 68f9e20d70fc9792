#!lua flags=allow-oom
-- A worker says that it is alive and what it serves, and learns what it should do unasked.
-- Args: process, info (none when it leaves), queues (queue -> route -> name), profiles, has_room,
--   unfed (queues that sent it no wake-up during a whole beat in which it had room), limits (their names),
--   schedules (name -> revision), is_draining, by_keeper (a repeat, for a worker that cannot run just now).
-- Returns {ready, sweep, unregistered, awaits_room}: how many attempts it is to start from each queue, whether to stand
--   in for beat, whether the store lacks its definitions, and whether unloaded attempts wait for room in Redis.
--   With them comes `undeclared`, the names of the schedules that it is to store.
local call = require("call")
local declarers = require("declarers")
local fleet_settings = require("fleet_settings")
local keys = require("keys")
local room = require("room")
local schedules = require("schedules")
local settings = require("settings")
local shares = require("shares")

-- A time in the future is from before the clock was set back.
local function sweep_is_overdue()
  local last = redis.call("HMGET", keys.meta, "beat_at", "swept_at")
  return math.abs(call.now - (last[1] or 0)) > 2 * settings.sweep
    and math.abs(call.now - (last[2] or 0)) > settings.sweep / 2
end

return call.run(function(args)
  -- In a store that has lost its data, it must be the worker itself who learns that its definitions are gone.
  if args.by_keeper and tonumber(redis.call("ZSCORE", keys.alive, args.process) or 0) == 0 then
    return
  end
  local lapses_at, reply = fleet_settings.lapses_at(), { ready = {}, undeclared = {} }
  if args.info then
    redis.call("HSET", keys.workers, args.process, cjson.encode({ info = args.info, seen_at = call.now }))
  end
  redis.call("ZADD", keys.alive, args.info and lapses_at or 0, args.process)
  for _, profile in ipairs(args.profiles) do
    redis.call("ZADD", keys.profiles, "GT", lapses_at, profile)
  end
  for _, name in ipairs(args.limits or {}) do
    redis.call("ZADD", keys.declared_limits, "GT", lapses_at, name)
  end
  for queue, routes in pairs(args.queues) do
    for route, name in pairs(routes) do
      reply.unregistered = redis.call("ZADD", keys.served, "GT", lapses_at, route) == 1 or reply.unregistered
      schedules.wake(name)
    end
    local share = args.has_room and shares.at_heartbeat(queue, routes, args.process)
    -- Room here beside ready work means that the wake-ups counted as on their way may be lost.
    if share and args.unfed[queue] then
      redis.call("HDEL", keys.wakeups, queue)
      share = math.max(share, 1)
    end
    reply.ready[queue] = share and share > 0 and share or nil
  end
  for name, revision in pairs(args.schedules or {}) do
    if declarers.renew(name, revision, args.process, args.is_draining) then
      reply.undeclared[#reply.undeclared + 1] = name
    end
  end
  reply.sweep = sweep_is_overdue()
  reply.awaits_room = redis.call("EXISTS", keys.sleepers .. room.ID) == 1
  return reply
end)
