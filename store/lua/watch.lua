#!lua flags=allow-oom
-- Says which attempts have ended, and has the others signal `host` when they do.
-- Args: ids, host; from a session that waits, session_id and claim_id, which hold its results for `hold` ms or
--   a lease (or let them go, with release; give_back also returns those that this claim has consumed).
-- Returns id -> status for those that have ended; with no host, also for those that are being cancelled.
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local sessions = require("sessions")
local settings = require("settings")
local signals = require("signals")

return call.run(function(args)
  local found, ended = {}, {}
  for _, id in ipairs(args.ids) do
    found[#found + 1] = args.host and attempts.find(id) or attempts.visible(id)
  end
  local session = args.session_id and sessions.named(args.session_id)
  for _, attempt in ipairs(found) do
    if attempt.terminal_at then
      ended[attempt.attempt_id] = attempt.execution_status
    elseif args.host then
      signals.listen(attempt.attempt_id, args.host)
    elseif attempts.doom(attempt) then
      ended[attempt.attempt_id] = "cancelled"
    end
    if delivery.awaits(attempt, session) then
      delivery.hold(attempt, args.claim_id, not args.release and call.now + (args.hold or settings.lease) or nil)
    elseif args.give_back and attempt.delivered_claim_id == args.claim_id then
      delivery.give_back(attempt)
    end
  end
  return ended
end)
