#!lua flags=allow-oom
-- The results that a continuation of this session and profile could take now.
-- Args: sid, profile. Returns {session_id, results}, or nothing once it has set when to look again.
local call = require("call")
local delivery = require("delivery")
local keys = require("keys")
local sessions = require("sessions")
local settings = require("settings")
local turns = require("turns")
local views = require("views")

return call.run(function(args)
  local session, wakeable = sessions.load(args.sid), delivery.wakeable(args.sid, args.profile)
  local first_at = tonumber(redis.call("ZRANGE", wakeable, 0, 0, "WITHSCORES")[2])
  -- The end of an active turn makes the session due again.
  if not session or session.deleted or session.turn or not first_at then
    redis.call("ZREM", keys.due .. args.profile, args.sid)
    return
  end
  local waiter = turns.line(session)[1]
  if waiter or first_at > call.now then
    redis.call("ZADD", keys.due .. args.profile, waiter and waiter.expires_at or first_at, args.sid)
  elseif session.continuations >= settings.max_continuations then
    delivery.suppress(session, session.last_continuation)
  else
    local ids = redis.call("ZRANGE", wakeable, "-inf", call.now, "BYSCORE", "LIMIT", 0, turns.CANDIDATES)
    return { session_id = session.id, results = views.results(ids) }
  end
end)
