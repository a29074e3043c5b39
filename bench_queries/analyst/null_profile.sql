-- How full each plain column is.
select count(*), count(columns(* exclude (device, tags, props))) from events
