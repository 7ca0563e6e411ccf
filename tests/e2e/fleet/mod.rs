mod applying;
mod keeping_workloads;
mod membership;
mod operating;
mod placement;
