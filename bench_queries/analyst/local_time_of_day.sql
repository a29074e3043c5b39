-- Traffic by the local hour.
-- $zone = America/New_York ~ America/{Chicago|Denver|Los_Angeles|Sao_Paulo|Toronto} | Europe/{Berlin|Lisbon|London|Paris|Warsaw} | Asia/{Dubai|Kolkata|Seoul|Singapore|Tokyo}
select hour(ts at time zone 'UTC' at time zone '$zone') h, count(*) from events group by 1 order by 1
