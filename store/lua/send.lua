#!lua
-- Stores a message, and puts its turn in the session's queue. Refused while Redis is out of memory.
-- Args: session_id, metadata, turn_id, spec, message, if_busy, steering (the message as plain text), key, digest.
-- Returns {turn_id, sid}. The id is an earlier one if it is a repeat.
local acceptance = require("acceptance")
local attempts = require("attempts")
local call = require("call")
local content = require("content")
local displacing = require("displacing")
local formats = require("formats")
local keys = require("keys")
local objects = require("objects")
local sent_turns = require("sent_turns")
local sessions = require("sessions")
local settings = require("settings")
local turns = require("turns")

local function earlier(session, args)
  local keyed = session and args.key and attempts.load(redis.call("HGET", keys.keyed .. session.sid, args.key))
  if keyed and keyed.request_digest ~= args.digest then
    call.refuse("Conflict", "this key already sent another message, as turn %s; use a new key", keyed.attempt_id)
  end
  return keyed or attempts.load(args.turn_id)
end

local function check(session, active, if_busy)
  local ahead = active or turns.first_queued(session)
  if if_busy == "reject" and ahead then
    call.refuse("Conflict", "the session is busy with turn %s; send the message later, or let it queue",
      ahead.attempt_id)
  end
  local followers = if_busy ~= "interrupt" and active and active.followers or {}
  if #(session.queue or {}) + #followers >= settings.max_queued_messages then
    call.refuse("LimitExceeded", "the session has %d unanswered messages (max_queued_messages); wait for a reply",
      settings.max_queued_messages)
  end
  acceptance.check_limits(session, {}, 1)
end

local function create(session, active, args)
  local turn = attempts.create(session, args.turn_id, args.spec)
  sessions.label(session, turn)
  content.put(turn, "message", args.message)
  objects.hold(args.turn_id, args.message)
  if args.key then
    turn.key, turn.request_digest = args.key, args.digest
    redis.call("HSET", keys.keyed .. session.sid, args.key, args.turn_id)
  end
  if active and args.if_busy == "steer" then
    turn.steers = active.attempt_id
    content.put(turn, "steering", args.steering)
  elseif active and args.if_busy == "interrupt" then
    displacing.stop(active, "interrupted by turn " .. args.turn_id, true)
  end
  sent_turns.enqueue(session, turn)
  displacing.for_messages(session)
  return turn
end

return call.run(function(args)
  local session = sessions.named(args.session_id)
  local turn = earlier(session, args)
  if not turn then
    local active = session and attempts.load(session.turn)
    active = active and not turns.gives_way(active) and active or nil
    if session then
      check(session, active, args.if_busy)
    end
    formats.require_2("answer a sent message")
    turn = create(sessions.open(args.session_id, args.metadata), active, args)
  end
  return { turn_id = turn.attempt_id, sid = turn.sid }
end)
