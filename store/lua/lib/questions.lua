-- Questions that attempts have asked. One is open until it is answered, times out or its asker ends.
local attempts = require("attempts")
local docs = require("docs")
local keys = require("keys")
local ready = require("ready")
local signals = require("signals")

local questions = {}

function questions.load(id)
  return docs.load(keys.question .. id)
end

function questions.close(question, state)
  question.state = state
  docs.save(keys.question .. question.id, question)
  redis.call("ZREM", keys.questions .. question.sid, question.id)
  redis.call("ZREM", keys.questions .. "all", question.id)
  signals.notify(question.id)
  ready.wake(attempts.load(question.attempt_id))
end

function questions.withdraw_all(attempt)
  for _, id in ipairs(redis.call("SMEMBERS", keys.asked .. attempt.attempt_id)) do
    local question = questions.load(id)
    if question.state == "open" then
      questions.close(question, "withdrawn")
    end
  end
end

function questions.remove_all(attempt)
  for _, id in ipairs(redis.call("SMEMBERS", keys.asked .. attempt.attempt_id)) do
    docs.delete(keys.question .. id)
  end
  redis.call("DEL", keys.asked .. attempt.attempt_id)
end

return questions
