#!lua flags=allow-oom
-- Answers a question. The first answer wins, and the same one repeats harmlessly.
-- Args: question_id, answer, digest, by.
local call = require("call")
local questions = require("questions")
local timer_handlers = require("timer_handlers")

return call.run(function(args)
  local question = questions.load(args.question_id)
  if not question or question.signal then
    call.refuse("NotFound", "there is no question %s any more", args.question_id)
  elseif question.state == "open" and (question.expires_at or math.huge) > call.now then
    question.answer, question.digest, question.answered_by = args.answer, args.digest, args.by
    questions.close(question, "answered")
    if question.meter then
      timer_handlers.run_due()
    end
  elseif question.state ~= "answered" then
    call.refuse("Conflict", "question %s takes no answer now: %s", question.id,
      question.state == "withdrawn" and "its asker has stopped waiting" or "it timed out")
  elseif question.digest ~= args.digest then
    call.refuse("Conflict", "question %s already has another answer", question.id)
  end
end)
