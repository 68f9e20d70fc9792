#!lua flags=allow-oom
-- Closes the question of an `ask` that was cancelled, and drops its entry. One that has closed is left as it is.
-- Args: fence, identity.
local call = require("call")
local journal = require("journal")
local leases = require("leases")
local questions = require("questions")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  local asked = cjson.decode(journal.get(attempt, args.identity) or "{}").value
  local question = asked and questions.load(asked.id)
  if question and question.state == "open" then
    questions.close(question, "withdrawn")
    redis.call("HDEL", journal.key(attempt), args.identity)
  end
end)
