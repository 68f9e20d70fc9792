#!lua flags=no-writes
-- One question by its id, or a page of the open ones, oldest first.
-- Args: question_id, or session_id (else every session's) and after. Returns {questions, after}.
local call = require("call")
local keys = require("keys")
local questions = require("questions")
local sessions = require("sessions")

local PAGE = 100

local function visible(id)
  local question = questions.load(id)
  local session = question and not question.signal and sessions.load(question.sid)
  return session and not session.deleted and question or nil
end

return call.run(function(args)
  local session, found = args.session_id and sessions.named(args.session_id), {}
  if args.question_id then
    return { questions = { visible(args.question_id) } }
  elseif args.session_id and not session then
    return { questions = found }
  end
  local page = redis.call("ZRANGE", keys.questions .. (session and session.sid or "all"), "(" .. (args.after or 0),
    "+inf", "BYSCORE", "LIMIT", 0, PAGE, "WITHSCORES")
  for i = 1, #page, 2 do
    local question = visible(page[i])
    if question and (question.expires_at or math.huge) > call.now then
      found[#found + 1] = question
    end
  end
  return { questions = found, after = tonumber(page[2 * PAGE]) }
end)
