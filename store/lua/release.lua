#!lua flags=allow-oom
-- Gives back results that a wait held, consumed or claimed, and then never returned.
-- Args: ids, and the fence of an attempt or a turn, or else the session_id and claim_id of a session's wait.
-- Others' results are skipped.
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local keys = require("keys")
local leases = require("leases")
local sessions = require("sessions")

local function release(result, session, claim_id)
  if delivery.awaits(result, session) then
    delivery.hold(result, claim_id, nil)
  elseif delivery.consumer(result) == claim_id then
    delivery.withdraw(result)
    delivery.give_back(result)
    if result.parent_attempt_id and result.notify ~= "none" then
      redis.call("ZADD", keys.unread .. result.parent_attempt_id, result.sequence, result.attempt_id)
    end
  end
end

return call.run(function(args)
  local claim_id = args.fence and leases.fence(args.fence).attempt_id or args.claim_id
  local session = args.session_id and sessions.named(args.session_id)
  for _, id in ipairs(args.ids) do
    local result = attempts.visible(id)
    if result then
      release(result, session, claim_id)
    end
  end
end)
