-- A substring search over every URL.
-- $word: garden | travel | music | camera
select count(*) from clicks where url like '%$word%'
