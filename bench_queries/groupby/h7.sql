select id3, max(v1) - min(v2) from g1 group by id3
