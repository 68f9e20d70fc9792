#!lua flags=allow-oom
-- Admits a continuation as the session's turn and claims its results, if nothing changed since `wakeable`.
-- Args: sid, profile, turn_id, spec, input, timeout, causes ({attempt_id, digest, size_bytes, expired}).
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local keys = require("keys")
local ready = require("ready")
local sessions = require("sessions")
local settings = require("settings")
local timers = require("timers")
local turns = require("turns")

local function check(cause, args)
  local at = redis.call("ZSCORE", delivery.wakeable(args.sid, args.profile), cause.attempt_id)
  if not at or tonumber(at) > call.now then
    call.refuse("Conflict", "the result of %s is not there for a continuation to take", cause.attempt_id)
  end
  local result = attempts.load(cause.attempt_id)
  if result.result_ref.digest ~= cause.digest or result.result_ref.size_bytes ~= cause.size_bytes
    or (result.retention_status == "expired") ~= cause.expired then
    call.refuse("Conflict", "the cause for %s does not match its stored result", cause.attempt_id)
  end
end

return call.run(function(args)
  if attempts.load(args.turn_id) then
    return
  end
  local session = sessions.load(args.sid)
  if not session or session.deleted or session.turn or turns.line(session)[1]
    or session.continuations >= settings.max_continuations then
    call.refuse("Conflict", "the session is not free for a continuation")
  end
  for _, cause in ipairs(args.causes) do
    check(cause, args)
  end

  local turn = attempts.create(session, args.turn_id, args.spec, args.input)
  session.turn, session.last_continuation = args.turn_id, args.turn_id
  session.continuations = session.continuations + 1
  for _, cause in ipairs(args.causes) do
    delivery.claim(attempts.load(cause.attempt_id), turn)
  end
  redis.call("ZREM", keys.due .. args.profile, args.sid)
  if args.timeout then
    turn.deadline = call.now + args.timeout
    timers.set("deadline", args.turn_id, turn.deadline)
  end
  ready.add(turn)
end)
