#!lua flags=allow-oom
-- Stores a batch of what an attempt logs or of what one of its commands does. The first makes the record.
-- Args: fence, execution_id, kind (with the first), capture, its texts (fragment, screen, detection), and identities:
--   the calls of `log` that the fragment covers. A turn's log adds `text`, a batch of deltas, which needs no record.
-- Returns the offset of the output's retained head.
local attempts = require("attempts")
local call = require("call")
local captures = require("captures")
local deltas = require("deltas")
local executions = require("executions")
local journal = require("journal")
local keys = require("keys")
local leases = require("leases")

local function create(attempt, args)
  if args.kind == "command" and attempts.cancel_mark(attempt) then
    call.refuse("Stopping", "attempt %s is cancelled", attempt.attempt_id)
  end
  local log = executions.load(attempt.owner.log)
  local record = captures.create(attempts.session(attempt), {
    execution_id = args.execution_id, kind = args.kind, attempt_id = attempt.attempt_id,
    execution_token = args.capture.capture_id, command_generation = attempt.generation,
    log_offset = log and log.texts.output.stop,
    is_streamed = args.kind == "log" and attempt.kind == "turn" and call.format > 1 or nil,
  })
  attempt.executions, attempt.running = (attempt.executions or 0) + 1, attempt.running or {}
  attempt.running[record.key] = true
  attempt.owner.log = args.kind == "log" and record.key or attempt.owner.log
  attempts.save(attempt)
  redis.call("ZADD", keys.ran .. attempt.attempt_id, attempt.executions, record.key)
  return record
end

return call.run(function(args)
  local attempt, capture = leases.fence(args.fence), args.capture
  local record = executions.load(attempt.sid .. "/" .. args.execution_id) or args.kind and create(attempt, args)
  if args.text then
    deltas.write(attempt, args.text, capture.capture_id)
  end
  if not record then
    return 0
  end
  capture.fragment, capture.screen, capture.detection = args.fragment, args.screen, args.detection
  captures.apply(record, capture)
  if record.process_status ~= "running" then
    attempt.running[record.key] = nil
    attempts.save(attempt)
  end
  for _, identity in ipairs(args.identities or {}) do
    journal.put(attempt, identity, '{"value":null}')
  end
  return record.texts.output.start
end)
