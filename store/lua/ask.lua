#!lua flags=allow-oom
-- Opens a question: to a person, or for the next signal of that name, which may be there already.
-- Args: fence, identity, question_id, body (text, data and schema, opaque), expires_at, signal, digest (of its
--   wording), is_tied (it goes with this owner). Returns the journal entry, whose value is {id, expires_at, digest}.
local attempts = require("attempts")
local call = require("call")
local formats = require("formats")
local journal = require("journal")
local mailboxes = require("mailboxes")
local questions = require("questions")

return call.run(function(args)
  return journal.once(args, function(attempt)
    local question = { id = args.question_id, body = args.body, expires_at = args.expires_at }
    if args.signal then
      formats.require_2("keep signals")
      mailboxes.receive(attempt, args.signal, question)
    else
      questions.open(attempt, question)
      if args.is_tied then
        questions.tie(attempt, question)
      end
      attempts.emit(attempt, "question", { question_id = question.id })
    end
    return { id = question.id, expires_at = args.expires_at, digest = args.digest }
  end)
end)
