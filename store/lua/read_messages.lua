#!lua flags=allow-oom
-- Moves an attempt's unread steering into its journal.
-- Args: fence, identity. Returns the journal entry, whose value is the messages.
local call = require("call")
local journal = require("journal")
local keys = require("keys")
local sent_turns = require("sent_turns")

return call.run(function(args)
  return journal.once(args, function(attempt)
    local key = keys.messages .. attempt.attempt_id
    local messages = redis.call("LRANGE", key, 0, -1)
    redis.call("DEL", key)
    if attempt.kind == "turn" then
      sent_turns.take_steering(attempt, messages)
    end
    return messages
  end)
end)
