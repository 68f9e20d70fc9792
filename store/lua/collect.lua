#!lua flags=allow-oom
-- The results of those attempts that have ended.
-- Args: ids; from a session that waits, session_id and claim_id, which consume its undelivered ones;
--   host, to do for the others what `watch` does.
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local sessions = require("sessions")
local settings = require("settings")
local signals = require("signals")
local views = require("views")

return call.run(function(args)
  local found, results = {}, {}
  for i, id in ipairs(args.ids) do
    found[i] = attempts.find(id)
  end
  local session = args.session_id and sessions.named(args.session_id)
  for _, attempt in ipairs(found) do
    if attempt.terminal_at then
      if delivery.awaits(attempt, session) then
        delivery.deliver(attempt, args.claim_id)
      end
      results[#results + 1] = views.result(attempt)
    elseif args.host then
      signals.listen(attempt.attempt_id, args.host)
      if delivery.awaits(attempt, session) then
        delivery.hold(attempt, args.claim_id, call.now + settings.lease)
      end
    end
  end
  return results
end)
