#!lua flags=allow-oom
-- The latest sessions with results that no continuation will take. One that has none left leaves the index.
-- Returns {sessions, total}; each is {session_id, count, since, by}, and counts among its oldest results only.
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local keys = require("keys")
local sessions = require("sessions")

local SESSIONS, RESULTS, BUDGET = 20, 50, 300

local function suppressed(sid)
  local row, ids = { count = 0 }, redis.call("ZRANGE", keys.inbox .. sid, 0, RESULTS - 1)
  for _, id in ipairs(ids) do
    local result = attempts.visible(id)
    local by = result and not result.notify and delivery.suppressor(result)
    if by then
      row.count, row.by, row.since = row.count + 1, by, row.since or result.terminal_at
    end
  end
  return row, #ids
end

return call.run(function()
  local found, spent = {}, 0
  for _, sid in ipairs(redis.call("ZRANGE", keys.suppressed, 0, BUDGET - 1, "REV")) do
    if #found == SESSIONS or spent >= BUDGET then
      break
    end
    local row, looked = suppressed(sid)
    spent = spent + 1 + looked
    if row.count > 0 then
      row.session_id = sessions.load(sid).id
      found[#found + 1] = row
    elseif looked < RESULTS then
      redis.call("ZREM", keys.suppressed, sid)
    end
  end
  return { sessions = found, total = redis.call("ZCARD", keys.suppressed) }
end)
