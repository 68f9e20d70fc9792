#!lua flags=allow-oom
-- Starts or renews a watch over attempts of one session. It reads no record, so it can take thousands.
-- Args: ids, watch ({session_id, id}), process (it is notified when each ends), duration,
--   holds (whether it keeps their results from continuations).
-- Returns {ended, others}: those whose results wait for the session, and those that it cannot watch. The others are
--   for `collect`, as are all of them when it returns nothing.
local call = require("call")
local delivery = require("delivery")
local keys = require("keys")
local owed = require("owed")
local sessions = require("sessions")
local timers = require("timers")
local watches = require("watches")

-- Each costs every ending in the session a command or two.
local MOST_WATCHES = 8

local function has_room(session, id)
  local count = 0
  for other in pairs(session.watches or {}) do
    count = count + (other == id and 0 or 1)
  end
  return count < MOST_WATCHES
end

-- Its workers and clients would not look at a watch. They are taken to be gone once they have done nothing since the
-- session last had no live work.
local function is_beside_format_1(session)
  return call.format == 1 or call.format_1_sequences > 0 and not owed.is_whole(session)
end

return call.run(function(args)
  local session = sessions.named(args.watch.session_id)
  if not session or is_beside_format_1(session) or not has_room(session, args.watch.id) then
    return
  end
  local live = redis.call("ZMSCORE", keys.open .. session.sid, unpack(args.ids))
  local waiting = redis.call("ZMSCORE", keys.inbox .. session.sid, unpack(args.ids))
  local rows, ended, others = {}, {}, {}
  for i, id in ipairs(args.ids) do
    local list = waiting[i] and ended or not live[i] and others
    if list then
      list[#list + 1] = id
    end
    if live[i] or waiting[i] and args.holds then
      rows[#rows + 1] = live[i] and "0" or "1"
      rows[#rows + 1] = id
    end
  end

  local name = watches.name(session, args.watch.id)
  if rows[1] then
    redis.call("ZADD", keys.watched .. name, unpack(rows))
  end
  for profile in pairs(args.holds and ended[1] and session.profiles or {}) do
    redis.call("ZREM", delivery.wakeable(session.sid, profile), unpack(ended))
  end
  session.watches = session.watches or {}
  session.watches[args.watch.id] = { process = args.process, holds = args.holds }
  sessions.save(session)
  timers.set_loosely("watch", name, call.now + args.duration)
  return { ended = ended, others = others }
end)
