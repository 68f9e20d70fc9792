#!lua flags=allow-oom
-- Stores what is known of a terminal that Depute did not start.
-- Args: session_id, execution_id, creates, capture, its texts (fragment, snapshot, screen, detection).
-- Returns the record, or nothing if there is none. The caller sets `creates` only if Redis has room for new work.
local call = require("call")
local captures = require("captures")
local executions = require("executions")
local sessions = require("sessions")

local function check(record, capture)
  local id = cjson.encode(record.execution_id)
  if record.kind ~= "outside" then
    call.refuse("Conflict", "execution %s belongs to attempt %s, and only that writes to it", id, record.attempt_id)
  elseif capture.unknown_reason then
    return
  elseif capture.execution_token ~= record.execution_token then
    call.refuse("Conflict", "execution %s was recorded with another execution_token; pass that, or use a new id", id)
  elseif capture.command_generation and capture.command_generation ~= record.command_generation then
    call.refuse("Conflict", "execution %s is command_generation %d; record another command under a new id",
      id, record.command_generation)
  elseif capture.exit_code and record.exit_code and capture.exit_code ~= record.exit_code then
    call.refuse("Conflict", "execution %s has already exited with code %d", id, record.exit_code)
  end
end

return call.run(function(args)
  local session, capture = sessions.named(args.session_id), args.capture
  local record = session and executions.load(session.sid .. "/" .. args.execution_id)
  if record then
    check(record, capture)
  elseif not args.creates then
    return nil
  elseif not capture.execution_token then
    call.refuse("InvalidInput", "a new record needs an execution_token, which each later capture must repeat")
  else
    record = captures.create(session or sessions.create(args.session_id), {
      execution_id = args.execution_id, kind = "outside", execution_token = capture.execution_token,
      command_generation = capture.command_generation or 1,
    })
  end
  capture.fragment, capture.snapshot = args.fragment, args.snapshot
  capture.screen, capture.detection = args.screen, args.detection
  captures.apply(record, capture)
  return record
end)
