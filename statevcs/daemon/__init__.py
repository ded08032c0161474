"""The long-running process: it watches the folder and serves the engine on a socket."""
