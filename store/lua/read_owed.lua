#!lua flags=no-writes
-- A page of the session's own attempts whose results nobody has taken. The live ones come first, so one that ends
-- between two pages is still seen.
-- Args: session_id, after (what the last page returned).
-- Returns {ids, sequences, after}, or nothing if the index of the live ones is not whole.
local call = require("call")
local keys = require("keys")
local owed = require("owed")
local sessions = require("sessions")

local PAGE = 3000

return call.run(function(args)
  local session, after, ids = sessions.named(args.session_id), args.after or { live = 0, ended = 0 }, {}
  if not session then
    return { ids = {}, sequences = {} }
  elseif session.open > 0 and not owed.is_whole(session) then
    return
  end
  local function read(part, key)
    for _, id in ipairs(redis.call("ZRANGE", key, "(" .. after[part], "+inf", "BYSCORE", "LIMIT", 0, PAGE - #ids)) do
      ids[#ids + 1] = id
    end
    if #ids == PAGE then
      after[part] = redis.call("ZSCORE", key, ids[PAGE])
    end
  end
  if after.live and session.open > 0 then
    read("live", keys.owed .. session.sid)
  end
  if #ids < PAGE then
    after.live = nil
    read("ended", keys.inbox .. session.sid)
  end
  local sequences = ids[1] and redis.call("ZMSCORE", keys.members .. session.sid, unpack(ids)) or {}
  return { ids = ids, sequences = sequences, after = #ids == PAGE and after or nil }
end)
