mod distribution;
mod endurance;
mod preview;
mod rollback;
