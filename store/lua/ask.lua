#!lua flags=allow-oom
-- Opens a question.
-- Args: fence, identity, question_id, body (text, data and schema, opaque), expires_at.
-- Returns the journal entry, whose value is {id, expires_at}.
local attempts = require("attempts")
local call = require("call")
local docs = require("docs")
local journal = require("journal")
local keys = require("keys")

return call.run(function(args)
  return journal.once(args, function(attempt)
    local id, sequence = args.question_id, call.sequence()
    docs.save(keys.question .. id, {
      id = id, attempt_id = attempt.attempt_id, sid = attempt.sid, session_id = attempts.session(attempt).id,
      body = args.body, state = "open", asked_at = call.now, expires_at = args.expires_at,
    })
    redis.call("ZADD", keys.questions .. attempt.sid, sequence, id)
    redis.call("ZADD", keys.questions .. "all", sequence, id)
    redis.call("SADD", keys.asked .. attempt.attempt_id, id)
    attempt.has_asked = true
    attempts.save(attempt)
    attempts.emit(attempt, "question", { question_id = id })
    return { id = id, expires_at = args.expires_at }
  end)
end)
