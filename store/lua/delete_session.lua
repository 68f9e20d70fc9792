#!lua flags=allow-oom
-- Fences a session and removes a share of its keys. The sweep finishes what the caller does not.
-- Args: session_id at first, then sid. Returns the sid while any key is left.
local call = require("call")
local retention = require("retention")
local sessions = require("sessions")

return call.run(function(args)
  local session
  if args.sid then
    session = sessions.load(args.sid)
  else
    session = sessions.named(args.session_id)
  end
  if session and not session.deleted then
    sessions.delete(session)
  end
  return session and retention.purge(session.sid) > 0 and session.sid or nil
end)
