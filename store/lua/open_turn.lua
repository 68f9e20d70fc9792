#!lua
-- Gives the caller the session's turn, or a place in line for it and a notification when that may have changed.
-- Args: session_id, metadata, turn_id, process, token, spec, interrupt.
-- Returns its assignment with `pending`, the oldest undelivered results, or nothing while it must wait.
local call = require("call")
local explicit_turns = require("explicit_turns")

return call.run(explicit_turns.take)
