#!lua flags=allow-oom
-- Expires a share of what is due, and forgets workers and definitions that are long gone.
-- The last call of a sweep also mends the index of statuses.
-- Returns whether more may be left.
local call = require("call")
local keys = require("keys")
local limiters = require("limiters")
local limits = require("limits")
local reindexing = require("reindexing")
local retention = require("retention")
local settings = require("settings")
local tally = require("tally")
local usage = require("usage")

local PAGE = 50

local function due(index, at)
  return redis.call("ZRANGE", index, "-inf", at, "BYSCORE", "LIMIT", 0, PAGE)
end

local function forget_route(route)
  local name = route:match("/(.*)@")
  local limiter = limiters.load(name)
  limiter.routes[route] = nil
  limiters.save(name, limiter)
  redis.call("HDEL", keys.catalogue, route)
  redis.call("ZREM", keys.served, route)
end

return call.run(function()
  for _, process in ipairs(due(keys.alive, call.now)) do
    redis.call("HDEL", keys.workers, process)
    redis.call("ZREM", keys.alive, process)
  end
  for _, route in ipairs(due(keys.served, call.now - settings.record_retention - settings.lease)) do
    forget_route(route)
  end
  for _, name in ipairs(due(keys.declared_limits, call.now - settings.record_retention - settings.lease)) do
    limits.forget(name)
  end
  usage.expire(PAGE)
  redis.call("ZREMRANGEBYSCORE", keys.profiles, "-inf", call.now)
  if redis.call("EXISTS", keys.alive, keys.by_status .. "open") == 0 then
    redis.call("DEL", keys.wakeups)
  end
  tally.fold()
  local ids = due(keys.retention, call.now)
  for _, id in ipairs(ids) do
    retention.expire(id)
  end
  if #ids < PAGE then
    reindexing.sweep()
  end
  return #ids == PAGE
end)
