//! A coding agent to script and embed, and one seam over outside agents.
