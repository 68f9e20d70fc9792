#!lua flags=allow-oom
-- Says which attempts have ended, and can read their results.
-- Args: ids, and any of:
--   process: it is notified when each of the others ends;
--   results: to read whole results, and not only statuses;
--   session_id and claim_id, from a session that waits: reading a result consumes it, and one that is not read is
--     kept from continuations for `hold` ms, or else for a lease;
--   ends_watch: {session_id, id} of a watch that is over once these are read;
--   reports_gone: to get {attempt_id, is_gone} for one that does not exist.
-- Returns a result, or {attempt_id, status}, for each that has ended. With neither process nor results, one that is
--   being cancelled counts as cancelled, and one that is gone is passed over.
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local pubsub = require("pubsub")
local sessions = require("sessions")
local settings = require("settings")
local views = require("views")
local watches = require("watches")

local function collect(attempt, session, args)
  local id, has_ended = attempt.attempt_id, attempt.terminal_at
  if delivery.awaits(attempt, session) and has_ended and args.results then
    delivery.deliver(attempt, args.claim_id)
  elseif delivery.awaits(attempt, session) then
    delivery.hold(attempt, args.claim_id, call.now + (args.hold or settings.lease))
  end
  if has_ended then
    return args.results and views.result(attempt) or { attempt_id = id, status = attempt.execution_status }
  elseif args.process then
    pubsub.listen(id, args.process)
  elseif not args.results and attempts.cancel_mark(attempt) then
    return { attempt_id = id, status = "cancelled" }
  end
end

return call.run(function(args)
  local found, ended = {}, {}
  local load = (args.process or args.results) and not args.reports_gone and attempts.find or attempts.visible
  for _, id in ipairs(args.ids) do
    local attempt = load(id)
    found[#found + 1] = attempt
    if not attempt and args.reports_gone then
      ended[#ended + 1] = { attempt_id = id, is_gone = true }
    end
  end
  local session = args.session_id and sessions.named(args.session_id)
  for _, attempt in ipairs(found) do
    ended[#ended + 1] = collect(attempt, session, args)
  end
  local watcher = args.ends_watch and sessions.named(args.ends_watch.session_id)
  if watcher then
    delivery.end_watch(watches.name(watcher, args.ends_watch.id))
  end
  return ended
end)
