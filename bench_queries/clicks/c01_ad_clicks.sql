-- Clicks that came from one advertising network or above.
-- $network: 0 | 3 | 7 | 11
select count(*), sum(duration_ms), avg(screen_width) from clicks where ad_network > $network
