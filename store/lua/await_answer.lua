#!lua flags=allow-oom
-- The asker reads its question. An open one notifies `process` when it closes, or times out now with `expire`.
-- Args: fence, question_id, process, expire. Returns {state, answer}.
local call = require("call")
local leases = require("leases")
local pubsub = require("pubsub")
local questions = require("questions")

return call.run(function(args)
  leases.fence(args.fence)
  local question = questions.load(args.question_id) or { state = "withdrawn" }
  if question.state == "open" and args.expire then
    questions.close(question, "expired")
  elseif question.state == "open" then
    pubsub.listen(question.id, args.process)
  end
  return { state = question.state, answer = question.answer }
end)
