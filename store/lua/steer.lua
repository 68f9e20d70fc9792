#!lua flags=allow-oom
-- Queues a message for a live attempt.
-- Args: attempt_id, message, key; from inside an attempt, fence and identity. Returns the journal entry.
local attempts = require("attempts")
local call = require("call")
local journal = require("journal")
local keys = require("keys")
local pubsub = require("pubsub")
local recent_keys = require("recent_keys")
local settings = require("settings")

local function steer(args)
  local attempt, id = attempts.find(args.attempt_id), args.attempt_id
  local digest, earlier = redis.sha1hex(args.message), recent_keys.find(keys.steered .. id, args.key)
  if earlier == digest then
    return
  elseif earlier then
    call.refuse("Conflict", "this key already steered attempt %s with another message; use a new key", id)
  elseif attempt.terminal_at then
    call.refuse("Conflict", "attempt %s has finished (%s), so it cannot be steered; delegate to its agent again",
      id, attempt.execution_status)
  elseif redis.call("LLEN", keys.messages .. id) >= settings.max_messages then
    call.refuse("LimitExceeded", "attempt %s has %d unread messages (max_messages); wait until it reads them",
      id, settings.max_messages)
  end
  redis.call("HSET", keys.steered .. id, args.key, digest)
  redis.call("RPUSH", keys.messages .. id, args.message)
  attempt.was_steered = true
  attempts.save(attempt)
  if attempt.kind == "command" and attempt.owner then
    pubsub.tell_owner(attempt, "steer")
  end
end

return call.run(function(args)
  return journal.once(args, function() steer(args) end)
end)
