mod checks;
mod conformance;
mod debugging;
mod files;
mod templates;
