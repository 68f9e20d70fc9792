-- Watches. A wait for many of a session's attempts is stored once, on the session, and rewrites none of their records.
-- A session's `watches` has {process, holds} by each one's id. A timer ends a watch that is not renewed.
local keys = require("keys")
local pubsub = require("pubsub")

local watches = {}

-- What a watch's timer and key are named by.
function watches.name(session, id)
  return session.sid .. "/" .. id
end

-- Tells the processes that watch an attempt that it has ended.
function watches.notify(session, attempt_id)
  for id, watch in pairs(session.watches) do
    if redis.call("ZSCORE", keys.watched .. watches.name(session, id), attempt_id) then
      pubsub.tell(watch.process, attempt_id)
    end
  end
end

-- Leaves the result with a watch that keeps it from continuations. Returns whether there is one.
function watches.hold(session, attempt_id)
  for id, watch in pairs(session.watches) do
    if watch.holds and redis.call("ZADD", keys.watched .. watches.name(session, id), "XX", "INCR", 1, attempt_id) then
      return true
    end
  end
end

return watches
