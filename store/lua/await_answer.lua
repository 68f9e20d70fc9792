#!lua flags=allow-oom
-- The asker reads its question. An open one signals `host` when it closes, or times out now with `expire`.
-- Args: fence, question_id, host, expire. Returns {state, answer}.
local call = require("call")
local leases = require("leases")
local questions = require("questions")
local signals = require("signals")

return call.run(function(args)
  leases.fence(args.fence)
  local question = questions.load(args.question_id) or { state = "withdrawn" }
  if question.state == "open" and args.expire then
    questions.close(question, "expired")
  elseif question.state == "open" then
    signals.listen(question.id, args.host)
  end
  return { state = question.state, answer = question.answer }
end)
