<news><item id="1">Rain</item><item id="2">Sun</item></news>
