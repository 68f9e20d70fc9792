#!lua
-- Makes a new attempt from one that has ended. Its first owner takes over the old one's journal.
-- Args: attempt_id, new_id, key, digest (of the request), from_step (an identity), spec (what another version changes),
--   only_check; from inside an attempt, fence and identity. Returns the journal entry, whose value is the retry's id.
--   With only_check it writes nothing, and returns {journal}, the attempt that has the journal, or {} for a repeat.
local acceptance = require("acceptance")
local attempts = require("attempts")
local call = require("call")
local displacing = require("displacing")
local journal = require("journal")
local runs = require("runs")
local sent_turns = require("sent_turns")
local turns = require("turns")

local function is_repeat(old, args)
  local same_key = args.key and old.retry_request and old.retry_request.key == args.key
  if same_key and old.retry_request.digest ~= args.digest then
    call.refuse("Conflict", "this key already retried attempt %s as %s, with other options", old.attempt_id,
      old.retried_by)
  end
  return same_key or old.retried_by == args.new_id
end

local function top_ancestor(attempt)
  local parent = attempts.load(attempt.parent_attempt_id)
  return parent and top_ancestor(parent) or attempt.parent_attempt_id or attempt.attempt_id
end

local function check_sent_turn(old, session)
  local id, active = old.attempt_id, attempts.load(session.turn)
  if old.follows then
    call.refuse("Conflict", "the message of turn %s steered turn %s; retry that", id, old.follows)
  elseif old.execution_status == "completed" then
    call.refuse("Conflict", "turn %s has completed; for another reply, rewind the session and send again", id)
  elseif not old.message then
    call.refuse("Conflict", "the message of turn %s was withdrawn before its turn; send it under a new key", id)
  elseif session.latest_turn ~= id or turns.first_queued(session) or active and not turns.gives_way(active) then
    call.refuse("Conflict", "turn %s is no longer the latest turn of its session; send a new message", id)
  end
end

local function retry_turn(old, session, args)
  sent_turns.enqueue(session, acceptance.retry_turn(old, args.new_id, args.spec or {}, args.from_step))
  session.latest_turn = args.new_id
  displacing.for_messages(session)
end

local function check(old, session, args)
  local id, latest = old.attempt_id, attempts.of_agent(session, attempts.agent(old))
  if call.format < 2 then
    call.refuse("Conflict", "workers of an older release cannot run a retry; upgrade them first")
  elseif old.is_rewound then
    call.refuse("Conflict", "attempt %s belongs to a turn that has been rewound, so it cannot be retried", id)
  elseif old.kind == "turn" and not old.is_sent then
    call.refuse("Conflict", "%s is a turn; wake its session, and a continuation takes its results again", id)
  elseif old.parent_attempt_id then
    call.refuse("Conflict", "attempt %s is the child of another attempt; retry its top ancestor, %s", id,
      top_ancestor(old))
  elseif not old.terminal_at then
    call.refuse("Conflict", "attempt %s has not ended; wait for it, or cancel it", id)
  elseif old.retried_by then
    call.refuse("Conflict", "attempt %s was already retried as %s", id, old.retried_by)
  elseif latest and latest ~= old then
    call.refuse("Conflict", "the agent of attempt %s has gone on in attempt %s", id, latest.attempt_id)
  elseif old.retention_status == "expired" then
    call.refuse("ResultExpired", "the input and journal of attempt %s have expired; retry sooner, or raise %s", id,
      old.execution_status == "completed" and "retention_seconds" or "failed_retention_seconds")
  elseif old.is_sent then
    check_sent_turn(old, session)
  elseif old.run_id and (args.from_step or args.spec) then
    call.refuse("InvalidInput", "the retry of a workflow resumes its run, and takes neither from_step nor version; "
      .. "restore a checkpoint to go further back")
  elseif old.run_id then
    runs.check_resumable(runs.find(old.run_id))
  elseif old.execution_status == "completed" and not args.from_step then
    call.refuse("Conflict", "attempt %s has completed; name the step to run it again from", id)
  end
  acceptance.check_limits(session, {}, 1)
end

return call.run(function(args)
  if args.only_check then
    local old = attempts.find(args.attempt_id)
    return is_repeat(old, args) and {} or check(old, attempts.session(old), args)
      or { journal = old.inherits and old.inherits.from or old.attempt_id }
  end
  return journal.once(args, function(caller)
    local old = attempts.find(args.attempt_id)
    local session = attempts.session(old)
    if not is_repeat(old, args) then
      check(old, session, args)
      old.retry_request = args.key and { key = args.key, digest = args.digest }
      if old.is_sent then
        retry_turn(old, session, args)
      else
        local changes = args.spec or {}
        changes.turn_order = caller and caller.turn_order and math.max(caller.turn_order, old.turn_order or 0)
        acceptance.retry(old, args.new_id, changes, nil, args.from_step)
      end
    end
    return old.retried_by
  end)
end)
