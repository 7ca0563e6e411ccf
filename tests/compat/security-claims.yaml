# Each claim under "What the sandbox stops" in docs/concepts/security.md, and the tests that are behind it.
Open a file or a socket, or read the environment:
  - a_guest_has_no_files_sockets_or_environment
Run or wait forever:
  - sixteen_endless_loops_stop_at_the_time_limit
  - a_hang_in_describe_refuses_the_revision
  - on_one_thread_a_spinning_and_a_waiting_guest_stop_at_the_deadline_and_the_rest_carries_on
See what an earlier reconcile left in memory:
  - no_reconcile_finds_what_an_earlier_one_left_in_memory
Overflow the host's stack:
  - deep_recursion_traps_before_it_reaches_the_hosts_stack
Grow a memory or a table past its limit:
  - a_memory_and_a_table_that_grow_stop_at_the_memory_limit
  - guests_together_get_only_their_share_of_the_hosts_memory
Make the host parse huge or deeply nested JSON:
  - huge_or_deeply_nested_json_is_refused_wherever_a_guest_can_hand_it_over
  - a_call_is_taken_at_each_limit_and_refused_just_past_it
Make the host do unbounded work for a small input:
  - a_small_guest_cannot_make_the_host_copy_or_compute_without_bound
  - tracked_reads_that_are_costly_to_index_end_at_the_memory_limit
  - a_points_schema_cannot_make_the_host_check_without_bound
  - a_description_or_a_component_past_a_limit_is_refused_by_name
Flood the log:
  - a_flood_of_log_lines_is_cut_to_its_rate_by_any_route
  - failing_as_fast_as_it_can_does_not_let_a_guest_flood_the_log
Flood Events or metrics:
  - a_flood_of_events_is_cut_to_its_rate
  - a_flood_of_metrics_is_cut_to_its_series_and_its_share_of_a_scrape
Make unlimited reads, watches or writes in one reconcile:
  - a_flood_of_reads_ends_at_the_number_that_a_reconcile_may_make
  - a_flood_of_watches_and_connections_ends_at_the_modules_quota
  - a_flood_of_writes_or_consults_ends_at_the_number_that_a_reconcile_may_make
Stall or exhaust the host by being hard to compile:
  - the_old_revision_keeps_serving_while_a_very_large_function_compiles
  - a_compile_that_needs_too_much_memory_fails_and_the_old_revision_serves_on
  - a_compile_that_runs_out_of_time_is_refused_and_its_process_ends
Use one verb in place of another:
  - each_call_needs_its_own_verb_and_no_other_will_do
  - whatever_is_not_granted_is_denied_and_never_sent
Bypass a permission through a subresource:
  - a_subresource_is_granted_apart_and_leads_to_nothing_else
  - a_dry_run_of_a_write_to_a_subresource_does_not_show_the_object
Inject a path into a name or a namespace:
  - a_name_or_namespace_with_path_characters_reaches_no_other_object
Name one object and send another:
  - a_body_that_disagrees_with_its_operation_writes_nothing_else
Widen a list with a selector:
  - a_selector_only_narrows_what_is_granted
Read an object with a probe:
  - a_probe_reaches_no_resource_and_no_path_beside_those_granted
See what a shared cache holds for other modules:
  - a_cache_that_a_wider_module_filled_shows_a_narrow_one_only_its_own
  - a_cache_that_one_credential_filled_is_not_shown_to_another
Gain permissions by calling a policy, or by being called as one:
  - a_policy_reads_within_its_own_grant_and_never_writes_whatever_the_context_says
  - the_context_of_a_write_is_the_hosts_own_and_a_policy_cannot_allow_or_redirect_one
Learn from a refusal whether an object exists:
  - a_refusal_tells_nothing_of_what_is_not_granted
Use a wildcard to reach Modules, or the Secrets, Leases and tokens of the host's namespace:
  - no_verb_under_a_wildcard_reaches_modules_or_the_hosts_secrets_leases_and_tokens
  - the_hosts_own_secrets_are_no_keys_of_a_controller_and_no_credentials_of_a_connection
Keep a permission that was withdrawn:
  - a_withdrawn_permission_takes_effect_with_the_swap
  - a_rollback_does_not_bring_back_a_permission_that_the_spec_has_withdrawn
See the credential in a response or an error:
  - no_answer_shows_a_credential_even_from_a_server_that_repeats_it
  - an_error_event_in_a_watch_shows_no_credential
Use a Secret or a server that the connection does not name:
  - a_connection_grant_bounds_the_secret_the_server_and_the_tls_checks
Impersonate a server by presenting its certificate without its key:
  - a_pinned_certificate_must_still_fit_the_name_the_date_the_purpose_and_the_key
Make the host run a program or read a file:
  - whatever_would_run_a_program_or_read_a_file_is_refused_by_name
  - a_schema_cannot_refer_to_a_file
Reach loopback, link-local or known metadata addresses:
  - loopback_is_refused_in_every_spelling_until_the_host_allows_it
  - loopback_and_link_local_are_refused_in_every_spelling
  - metadata_services_that_are_not_link_local_are_refused_and_their_neighbours_are_not
Send a request that no rule allows:
  - nothing_is_sent_until_the_rule_that_the_refusal_names_is_added
  - a_policy_calls_under_its_own_rules_and_not_under_those_of_who_asks
Leave a rule through a redirect, a user in the URL, a path's spelling or a header:
  - no_spelling_of_a_url_and_no_header_leads_outside_a_rule
Reach the host's own machine through a name that a rule allows:
  - a_granted_name_that_resolves_to_the_hosts_own_machine_is_refused
See a credential that the host adds to its request:
  - the_host_adds_a_credential_that_the_guest_never_sees
Send a request with effects from a preview or a standby:
  - a_preview_sends_a_read_once_for_both_and_ends_at_any_other_request
  - a_standby_sends_nothing_until_it_leads
Send a request under a rule that was withdrawn:
  - the_last_good_revision_sends_nothing_under_a_withdrawn_rule
Hold up other modules with a slow service:
  - a_silent_service_holds_up_no_other_module_and_the_reconciles_timeout_ends_the_wait
Control a terminal or forge a log line:
  - a_guest_cannot_steer_a_terminal_or_forge_a_line_through_the_log_a_status_or_a_command
Forge a series, or put control characters in metrics or Events:
  - a_guest_cannot_forge_a_series_or_put_control_characters_in_a_scrape_or_an_event
Hide a permission that it requests, or take one of the host's metric names:
  - a_description_cannot_hide_what_it_asks_for_or_take_the_hosts_names
