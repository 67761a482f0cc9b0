"""Running a plan: pacing, the trial, copies in the trash, and the follow-up."""
